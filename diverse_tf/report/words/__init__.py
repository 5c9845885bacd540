"""Put results into sentences."""
