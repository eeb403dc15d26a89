"""One traced call of a user's function, with its arguments, modules, closure and transforms."""
