"""One run of a function as an explicit program.

`recorder` notes each array operation of a run. `rolling` turns the turns of its loops into `Loop`s, whose wiring
`loops` works out. `replay` runs the program on a backend, which differentiates and compiles it.
"""
