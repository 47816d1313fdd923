"""Prints each step of a TensorBoard folder as a JSON line, by TensorBoard's own reader."""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()
steps = {}
for tag in events.Tags()["scalars"]:
    for event in events.Scalars(tag):
        values = steps.setdefault(event.step, {"step": event.step})
        assert tag not in values, f"step {event.step} has {tag} twice"
        values[tag] = event.value
for step in sorted(steps):
    print(json.dumps(steps[step]))
