"""Say what an update keeps of the previous model, and of the new one's gain."""

from diverse_tf.improving.record import Record


def update_details(record: Record) -> list[str]:
    """Return the paragraphs that only an update has."""
    return []
