"""Define what an audit holds, store it in a folder, and check it against limits."""
