"""What a candidate is made of, and what happens when it runs."""
