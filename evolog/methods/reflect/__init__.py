"""reflect: begin with what is known to work, then have a proposer study raw episodes."""
