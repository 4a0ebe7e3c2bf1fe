"""Link a backend's output into what an app ships."""
