name: gate the miner

on:
  push:
    branches: [main]
    paths: [miner.py, "tasks/**", requirements-bench.txt, .github/workflows/gate.yml]
  pull_request:
    paths: [miner.py, "tasks/**", requirements-bench.txt, .github/workflows/gate.yml]

permissions:
  contents: read

# A newer commit waits, since a job that is cancelled has spent its money for nothing.
concurrency: gate-${{ github.ref }}

env:
  LLM_MODEL: qwen/qwen3-coder
  LLM_BASE_URL: https://openrouter.ai/api/v1
  SETUP: --backend openclaw --tasks tasks --concurrency 4
  CONDITIONS: --require no_worse,cheaper --margin 10
  # In dollars, for the whole folder: the baseline, cached or not, and this commit's miner.
  BUDGET: "100"

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -r requirements-bench.txt

      # The key holds all that the baseline depends on, and not the miner.
      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: outputs/gate
          key: baseline-${{ hashFiles('tasks/**', 'requirements-bench.txt', '.github/workflows/gate.yml') }}-
          restore-keys: baseline-${{ hashFiles('tasks/**', 'requirements-bench.txt', '.github/workflows/gate.yml') }}-

      - name: Run what the baseline lacks
        run: soma-bench run $SETUP --output-dir outputs/gate --max-cost "$BUDGET"
        env:
          LLM_API_KEY: ${{ secrets.LLM_API_KEY }}

      # Half a baseline is kept too, and the next job goes on from there.
      - if: always() && hashFiles('outputs/gate/output.jsonl') != ''
        uses: actions/cache/save@v4
        with:
          path: outputs/gate
          key: ${{ steps.cache.outputs.cache-primary-key }}${{ hashFiles('outputs/gate/output.jsonl') }}

      - name: Run the miner, and hold it to the conditions
        id: miner
        run: soma-bench run $SETUP --output-dir outputs/gate --max-cost "$BUDGET" --miner miner.py $CONDITIONS
        env:
          LLM_API_KEY: ${{ secrets.LLM_API_KEY }}

      - name: Write the summary and the figures
        if: ${{ !cancelled() && steps.miner.outcome != 'skipped' }}
        run: soma-bench report outputs/gate $CONDITIONS --figures-only --output-dir figures --markdown >> "$GITHUB_STEP_SUMMARY"

      - if: ${{ !cancelled() && steps.miner.outcome != 'skipped' }}
        uses: actions/upload-artifact@v4
        with:
          name: figures
          path: figures
