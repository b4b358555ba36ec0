

import sys
from pathlib import Path

# For tests/support, which starts Redis and PostgreSQL.
sys.path.append(str(Path(__file__).resolve().parents[2]))
