"""Figures and the HTML report. Matplotlib is imported only when something is drawn."""
