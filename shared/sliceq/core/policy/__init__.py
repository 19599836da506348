"""Who goes first, and who may have what. `verdict.py` judges one request, and `passes.py` acts on verdicts."""
