"""What several tests share: a simulated lab and scanner, files in each format, and a pretend GPU."""
