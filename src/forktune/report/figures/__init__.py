"""One view a file. Each gives a `Chart`, or raises `NoResultError` if it does not apply."""
