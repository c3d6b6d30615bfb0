"""Recording a run of NumPy code as a program that stays right at other points.

`instrument` adds hooks to the front end's copy of each function. They tell the `run` where turns begin (`state`),
what is read from outside (`accesses`, `reads`), and what is called (`effects`).
At a branch on a traced value, `arms` runs both sides
of the region that `regions` has found, and `merging` selects between their results.
"""

from anydiff._numpy.recording.reads import Read, Reads
from anydiff._numpy.recording.record import Recording, record

__all__ = ["Read", "Reads", "Recording", "record"]
