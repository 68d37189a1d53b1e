"""The work behind `Study`'s methods, one operation a file."""
