#!/usr/bin/env bash
# Runs the study behind docs/results.md, and adds each part to the export as it finishes.
#
#   scripts/reference_study.sh                        every part
#   scripts/reference_study.sh 3b data_dir=my/copies  one part, with further overrides
#
# An interrupted part resumes. Set EXPORT to write the export to another folder.
set -euo pipefail

parts=(1.7b-triviaqa 1.7b 1.7b-behaviour 1.7b-robustness 1.7b-candidates 3b-triviaqa 3b 3b-candidates 3b-free)
all_parts=${parts[*]}
if [[ $# -gt 0 && $1 != *=* ]]; then
  parts=("$1")
  shift
fi

# Measuring bfloat16's rounding would add a third to each job's time.
common=(experiment=reference audit.float32_limit=0)

for part in "${parts[@]}"; do
  case $part in
    1.7b-triviaqa)  # with those of the paper's studies that can decide their claims at this size
      settings=(dataset=triviaqa 'studies=[knockout,sources,audit,transfer,detectors,patching,answer_only]') ;;
    1.7b-behaviour)
      settings=(dataset=triviaqa probe.kind=tuned 'studies=[knockout,behaviour]' behaviour.limit=60) ;;
    1.7b)
      settings=(dataset=popqa,hotpotqa,nq) ;;
    1.7b-robustness)
      settings=(dataset=triviaqa probe.kind=tuned 'studies=[knockout,robustness]') ;;
    1.7b-candidates)
      settings=(dataset=popqa 'studies=[knockout,candidates]') ;;
    3b-triviaqa)
      settings=(model=smollm3_3b prompt=short dataset=triviaqa) ;;
    3b)
      settings=(model=smollm3_3b prompt=short dataset=popqa,hotpotqa,nq) ;;
    3b-candidates)
      settings=(model=smollm3_3b prompt=short dataset=popqa 'studies=[knockout,candidates]') ;;
    3b-free)
      settings=(model=smollm3_3b dataset=popqa,triviaqa 'studies=[knockout,audit,restatement]' 'restatement.forms=[own]') ;;
    *)
      echo "There is no part '$part'. Name one of: $all_parts." >&2
      exit 1 ;;
  esac
  folder=reference-${part%%-*}
  anchoring -m "${common[@]}" "${settings[@]}" "$@" output_dir=outputs "name=$folder"
  anchoring export "outputs/$folder" "${EXPORT:-outputs/reference}" --add --per-example
done
