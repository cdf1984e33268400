"""Works out what the generated tests expect, without the code that they test."""
