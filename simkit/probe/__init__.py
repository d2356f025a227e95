"""`simkit probe`: faults tried on a command as it is. Private."""
