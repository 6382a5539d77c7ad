"""One file a verb. `Config` ends here: each verb resolves it, and calls the layers below."""
