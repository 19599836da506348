"""The notifier: reads `events`, and tells people of the requests that asked for it."""
