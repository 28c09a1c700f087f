"""What happens around a review: sessions, records, execution and audits."""
