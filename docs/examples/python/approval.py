#!/usr/bin/env python3
"""A workflow that keeps an order locked while it waits for a person. No process runs meanwhile.

approval.py submit ORDER WORKFLOW    locks the order for at most a day, and exits
approval.py approve ORDER WORKFLOW   ships it and unlocks it, on any host, knowing only the workflow's name
"""

import sys

import natslock

DAY_MS = 24 * 60 * 60 * 1000


def submit(sidecar: natslock.Sidecar, key: str, workflow: str) -> None:
    # With the workflow as its lease, a step that the engine runs twice gets the same grant twice.
    # So a step that gives up must not unlock it, and acquire only cancels its wait.
    grant = sidecar.acquire(
        key,
        owner=workflow,
        lease=f"{workflow}/submit",
        note="waits for approval",
        max_duration_ms=DAY_MS,
        max_attempts=3,
        attempt_delay_ms=200,
        events=True,
        on_event=lambda event: print(f"waiting after attempt {event['attempts']}"),
    )
    print(f"{key} waits for approval with token {grant['token']}")


def approve(sidecar: natslock.Sidecar, key: str, workflow: str) -> None:
    # An approval that comes after the day is over, or after a forced unlock, stops here.
    token = sidecar.call("renew", key=key, owner=workflow)["token"]
    print(f"shipping {key} with token {token}")
    sidecar.call("unlock", key=key, owner=workflow, token=token)


STEPS = {"submit": submit, "approve": approve}

if len(sys.argv) != 4 or sys.argv[1] not in STEPS:
    sys.exit(__doc__)
step, order, workflow = sys.argv[1:]
try:
    with natslock.Sidecar() as sidecar:
        STEPS[step](sidecar, f"orders/{order}", workflow)
except natslock.Refused as refusal:
    sys.exit(f"cannot {step} order {order}: {refusal}")
