"""What came of a call: contracts on results, and receipts for those that break one."""
