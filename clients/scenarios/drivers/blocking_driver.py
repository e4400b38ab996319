"""Plays the scenarios with the blocking Python client. It gives up as a person would, by Ctrl-C."""

import os
import queue
import signal
import sys
import threading

from common import increment, parse, report, say

import natslock

commands = queue.SimpleQueue()
working = threading.Event()


def read():
    for do, keys, options in map(parse, sys.stdin):
        if do == "give_up":
            working.wait()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        else:
            commands.put((do, keys, options))
    os._exit(0)


def work(block):
    with block as held:
        say("granted", repeated=held.grants[0].repeated)
        while (do := commands.get()[0]) == "check":
            held.check()
            say("held")
        if do == "fail":
            raise RuntimeError("half-done")
        if do == "stop":
            say("stopping")
    return "released"


def run(do, keys, options):
    def on_lost(_):
        commands.put(("stop", None, None))

    working.set()
    if do == "count":
        for _ in range(options["times"]):
            with locks.lock(keys):
                increment(options.get("file"))
        return "counted"
    if do == "ticket":
        return locks.take_ticket(keys, **options) and "granted"
    if do == "await":
        return work(locks.hold(locks.await_ticket(keys, **options), on_lost=on_lost))
    return work(locks.lock(keys, on_lost=on_lost, **options))


signal.signal(signal.SIGINT, signal.default_int_handler)  # a program that was started in the background ignores it
locks = natslock.connect()
locks.status("k")
threading.Thread(target=read, daemon=True).start()
say("ready")
while True:
    command = commands.get()
    try:
        try:
            outcome = command[0] in ("lock", "await", "ticket", "count") and run(*command)
        finally:
            working.clear()
        if outcome:
            say(outcome)
    except KeyboardInterrupt:
        say("gave_up")
    except Exception as error:
        report(error)
