"""Boxes' URLs: who may use them, and the proxy behind them."""
