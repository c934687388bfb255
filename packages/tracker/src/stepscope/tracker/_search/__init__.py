"""The NaN search: from a bad value back to its origin, and the explanation of what was found."""
