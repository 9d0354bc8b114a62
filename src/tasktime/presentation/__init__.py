"""What people read: numbers in their units, charts, the dashboard's pages and the backtest report."""
