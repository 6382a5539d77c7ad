"""What whisper-ray is compared with."""
