"""`python -m whisper_ray` is the `whisper-ray` command."""

from whisper_ray.cli import main

main()
