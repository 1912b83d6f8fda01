"""What lies between labels and text. All of it runs on the host."""
