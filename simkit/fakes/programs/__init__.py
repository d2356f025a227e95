"""The programs that a simulated process can run: those that a scenario answers, sh, and ssh."""
