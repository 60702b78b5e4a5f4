"""Reading the ledger: reports, and the figures of the dashboard and the alerts."""
