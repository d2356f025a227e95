"""What `simkit init` does: it watches a program run, and writes down what that needs. Private."""
