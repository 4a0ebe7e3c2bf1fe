"""What the commands return and save. Each record is a typed, versioned format that later releases still open."""
