"""Where jobs come from: a generator, or the user's trace."""
