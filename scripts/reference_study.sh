#!/usr/bin/env bash
# Runs the study behind docs/results.md, and adds each part to the export in outputs/reference as it finishes.
#
#   scripts/reference_study.sh                        every part
#   scripts/reference_study.sh 3b data_dir=my/copies  one part, with further overrides
#
# An interrupted part resumes. Set EXPORT to write the export to another folder.
set -euo pipefail

parts=(small 1.7b-triviaqa 1.7b 1.7b-popularity 3b-triviaqa 3b 3b-free)
all_parts=${parts[*]}
if [[ $# -gt 0 && $1 != *=* ]]; then
  parts=("$1")
  shift
fi

# The audit's run in float32 is a quarter of a job's time, so each model makes it on TriviaQA alone.
other_sets=(dataset=popqa,hotpotqa,nq audit.float32_limit=0)

for part in "${parts[@]}"; do
  case $part in
    small)
      folder=reference-small
      settings=('studies=[knockout,sources]') ;;
    1.7b-triviaqa)
      folder=reference-1.7b
      settings=(
        model=smollm2_1_7b_base dataset=triviaqa
        'studies=[knockout,sources,audit,behaviour,transfer,tokens,heads,saliency,patching,answer_only,boundary,detectors]'
        'detectors=[p_true,logits_mean,logits_min,probe_default,probe,mop,mop_random_gate,mop_vanilla,pr,stacked]'
        tokens.limit=40 heads.limit=40 saliency.limit=100
      ) ;;
    1.7b)
      folder=reference-1.7b
      settings=(model=smollm2_1_7b_base "${other_sets[@]}") ;;
    1.7b-popularity)  # only PopQA says how popular a question's subject is
      folder=reference-1.7b
      settings=(model=smollm2_1_7b_base dataset=popqa 'studies=[boundary]') ;;
    3b-triviaqa)
      folder=reference-3b
      settings=(model=smollm3_3b prompt=short dataset=triviaqa) ;;
    3b)
      folder=reference-3b
      settings=(model=smollm3_3b prompt=short "${other_sets[@]}") ;;
    3b-free)
      folder=reference-3b-free
      settings=(model=smollm3_3b dataset=triviaqa audit.float32_limit=0) ;;
    *)
      echo "There is no part '$part'. Name one of: $all_parts." >&2
      exit 1 ;;
  esac
  anchoring -m experiment=reference "${settings[@]}" "$@" output_dir=outputs "name=$folder"
  anchoring export "outputs/$folder" "${EXPORT:-outputs/reference}" --add
done
