"""Findings for people: a summary, a table and a page."""

from noisyfilter.report.page import notebook_html, page_html
from noisyfilter.report.previews import Previews, SamplePreviews, StoredPreviews
from noisyfilter.report.summary import details, headline
from noisyfilter.report.table import columns, write_csv

__all__ = [
    "Previews",
    "SamplePreviews",
    "StoredPreviews",
    "columns",
    "details",
    "headline",
    "notebook_html",
    "page_html",
    "write_csv",
]
