"""Status's side of the agents: their orders, their reports, and the streams that users open to them."""
