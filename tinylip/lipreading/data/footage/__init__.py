"""Recognising the same footage under another name, container, encoding or time span.

thumbnails.py   what is kept of each frame
search.py       which takes are worth comparing
compare.py      whether two takes are one, and how they line up
matches.py      those two steps, over all the takes
overlap.py      from there to the clips that share frames
stored.py       the files that keep all this in prepared data

A *take* is the frames that were decoded from one video in one pass. Clips are ranges of takes.
"""
