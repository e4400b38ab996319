"""Plays the scenarios with the asyncio client. It gives up by cancelling the task."""

import asyncio
import sys

from common import increment, parse, report, say

import natslock


async def work(block, commands):
    async with block as held:
        say("granted", repeated=held.grants[0].repeated)
        try:
            while (do := await commands.get()) == "check":
                held.check()
                say("held")
        except asyncio.CancelledError:
            say("stopping")
            raise
        if do == "fail":
            raise RuntimeError("half-done")
    return "released"


async def run(locks, commands, do, keys, options):
    if do == "count":
        for _ in range(options["times"]):
            async with locks.lock(keys):
                increment(options.get("file"))
        return "counted"
    if do == "ticket":
        return await locks.take_ticket(keys, **options) and "granted"
    if do == "await":
        return await work(locks.hold(await locks.await_ticket(keys, **options)), commands)
    return await work(locks.lock(keys, **options), commands)


def ended(job):
    if job.cancelled():
        say("gave_up")
    elif job.exception():
        report(job.exception())
    else:
        say(job.result())


async def main():
    locks, job, commands = await natslock.aio.connect(), None, None
    await locks.status("k")
    say("ready")
    while line := await asyncio.to_thread(sys.stdin.readline):
        do, keys, options = parse(line)
        if do == "give_up":
            job.cancel()
        elif do in ("check", "leave", "fail"):
            commands.put_nowait(do)
        else:
            commands = asyncio.Queue()
            job = asyncio.create_task(run(locks, commands, do, keys, options))
            job.add_done_callback(ended)


asyncio.run(main())
