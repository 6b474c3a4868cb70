"""RNN, LSTM and GRU layers. Start at `layer.py`."""
