"""The array functions that derive from a backend's primitives, written once.

`complete` lists the primitives, and builds a namespace from them. In the other files each public function
takes that namespace as `xp`, and then the arguments that the Array API, or else NumPy, gives its name.

They suit the least capable backend. None reads a value or branches on one. They combine only arrays of one
dtype, slice only forwards, index by arrays only through `take`, and make complex numbers only if given some.
"""
