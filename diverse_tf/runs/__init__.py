"""What an audit holds, and its folder."""
