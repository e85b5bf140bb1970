"""Control flow: the operators that run bodies, once, never or many times."""
