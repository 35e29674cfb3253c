"""The questions that a person puts to a log. Each is answered from its projections."""
