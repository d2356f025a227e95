"""Results for people and for programs. Private; the JSON and JUnit formats are documented."""
