name: fixturegen
description: Build or check verified request and response fixtures for a zoo of ONNX models
branding:
  icon: check-circle
  color: blue

inputs:
  zoo:
    description: The folder of models.
    required: true
  out:
    description: The folder of fixtures.
    default: build/fixtures
  format:
    description: ort, v2, or both with a space between.
    default: ort
  config:
    description: A rules file, instead of fixturegen.toml.
    default: ""
  check:
    description: If true, write nothing, and fail unless the fixtures are current.
    default: "false"
  shard:
    description: I/N, to build one part of the zoo in a matrix.
    default: ""
  args:
    description: More arguments for `fixturegen build`, quoted as in a shell. Nothing is expanded.
    default: ""
  extras:
    description: Extras to install, with commas between, such as images.
    default: ""

outputs:
  report:
    description: The path of the JSON report.
    value: ${{ steps.install.outputs.report }}

# Inputs reach the scripts only through `env`, so that none is ever read as code.
runs:
  using: composite
  steps:
    - id: install
      name: Install fixturegen
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: |
        if [[ ! $EXTRAS =~ ^[a-z,\ ]*$ ]]; then
          echo "::error::extras takes names with commas between, such as images,dask"
          exit 2
        fi
        if ! python -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          echo "::error::fixturegen needs Python 3.11 or later: run actions/setup-python first"
          exit 3
        fi
        home=$(mktemp -d "$RUNNER_TEMP/fixturegen.XXXXXX")
        python -m venv "$home/venv"
        scripts=$home/venv/bin
        [[ -d $scripts ]] || scripts=$home/venv/Scripts
        cd "$GITHUB_ACTION_PATH" || exit
        "$scripts/python" -m pip install --quiet --disable-pip-version-check ".${EXTRAS:+[$EXTRAS]}"
        # Later steps get the command, and keep their own python and pip.
        mkdir "$home/bin"
        cp "$scripts"/fixturegen* "$home/bin"
        echo "$home/bin" >> "$GITHUB_PATH"
        echo "report=$home/report.json" >> "$GITHUB_OUTPUT"

    - id: build
      name: Build fixtures
      shell: bash
      env:
        ZOO: ${{ inputs.zoo }}
        OUT: ${{ inputs.out }}
        FORMAT: ${{ inputs.format }}
        CONFIG: ${{ inputs.config }}
        CHECK: ${{ inputs.check }}
        SHARD: ${{ inputs.shard }}
        ARGS: ${{ inputs.args }}
        REPORT: ${{ steps.install.outputs.report }}
      run: |
        refuse() { echo "::error::$1"; exit 2; }
        [[ $ZOO && $OUT ]] || refuse "zoo and out must each name a folder"
        flags=("--json=$REPORT")
        for name in $(tr -c 'A-Za-z0-9' ' ' <<< "$FORMAT"); do flags+=("--format=$name"); done
        [[ ! $CONFIG ]] || flags+=("--config=$CONFIG")
        [[ ! $SHARD ]] || flags+=("--shard=$SHARD")
        case $CHECK in
          true) flags+=(--check) ;;
          false) ;;
          *) refuse "check must be true or false" ;;
        esac
        python -c 'import os, shlex
        for word in shlex.split(os.environ["ARGS"]): print(word, end="\0")' \
          > "$REPORT.args" 2> /dev/null || refuse "args has an open quote, or ends in a backslash"
        while IFS= read -r -d '' word; do flags+=("$word"); done < "$REPORT.args"
        fixturegen build "${flags[@]}" -- "$ZOO" "$OUT"
