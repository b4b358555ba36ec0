# make model        checks loops.pml with spin, and that it fails without each of its guards
# For a fault's steps: cd $(BUILD)/model/GUARD && spin -DWITHOUT=GUARD -t -p loops.pml

GUARDS := $(filter-out nothing,$(shell sed -n '/^mtype:guard/,/}/p' tests/model/loops.pml | \
	sed 's/.*{//' | tr -c 'a-z_' ' '))
VERDICTS := $(patsubst %,$(BUILD)/model/%/verdict,nothing $(GUARDS))

.PHONY: model
model:
	@$(MAKE) --no-print-directory -s -j$(JOBS) $(VERDICTS)
	@cat $(VERDICTS)

$(BUILD)/model/nothing/verdict: tests/model/loops.pml
	@$(call search,nothing,-O1) && grep -q 'errors: 0' pan.log && \
		! grep -q 'Search not completed\|too small' pan.log || { cat pan.log; exit 1; }
	@awk '/states, stored/ { print "model: no fault in " $$1 " states" }' $(@D)/pan.log >$@

$(BUILD)/model/%/verdict: tests/model/loops.pml
	@$(call search,$*,-O0) && grep -q 'errors: 1' pan.log || \
		{ echo "model: no fault was found without $*"; exit 1; }
	@sed -n 's/^pan:1: \([a-z ]*[a-z]\) .*/model: without $*: \1/p' $(@D)/pan.log >$@

search = mkdir -p $(@D) && cp $< $(@D) && cd $(@D) && spin -DWITHOUT=$(1) -a loops.pml && \
	gcc -w -DSAFETY $(2) pan.c -o pan && ./pan -n -w22 >pan.log
