"""The parts of hardware_report.py."""
