name: simkit

on:
  pull_request:
  # A pull request's findings are compared with those of the branch that it goes into.
  push:
    branches: [main, master]
  schedule:
    - cron: "17 2 * * *"

permissions:
  actions: read
  contents: read
  security-events: write

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    env:
      PROFILE: ${{ github.event_name == 'schedule' && 'nightly' || 'quick' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Set the repository variable SIMKIT_GIT_URL to your clone of simkit, with @COMMIT to pin it.
      - run: pip install . "git+$SIMKIT_GIT_URL"
        env:
          SIMKIT_GIT_URL: ${{ vars.SIMKIT_GIT_URL }}
      - run: simkit check --profile "$PROFILE"
      - if: always() && hashFiles('reports/latest/report.sarif') != ''
        uses: github/codeql-action/upload-sarif@v4
        # A private repository may not have code scanning. The step above gives the verdict.
        continue-on-error: true
        with:
          sarif_file: reports/latest/report.sarif
          category: simkit-${{ env.PROFILE }}
      - if: always() && hashFiles('reports/latest/summary.md') != ''
        run: cat reports/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: simkit
          path: reports/latest
