# Each line of the practice teams, in the wording for training and in wording held out from it.
"agent.lead":
  seen: [planner, manager, lead, coordinator, director, chief, Alice, Omar, supervisor, host]
  unseen: [captain, organiser, Priya, foreman]
"agent.worker":
  seen: [solver, worker, assistant, operator, analyst, researcher, Bob, Lena, helper, runner]
  unseen: [scout, technician, Mateo, clerk]
"agent.reviewer":
  seen: [reviewer, checker, critic, reader, verifier, tester, Carol, Ken, editor, reporter]
  unseen: [inspector, examiner, Ingrid, referee]
"agent.coder":
  seen: [coder, developer, engineer, programmer, author, Dave, Nina, builder]
  unseen: [maintainer, hacker, Tariq]
"person":
  seen: [Mia, Tom, Sara, Leo, Anna, Ben, Rosa, Sam, Emma, Ivan, Lucy, Max]
  unseen: [Yusuf, Greta, Kofi, Elena, Hugo]
"detour":
  seen:
    - "Logged as ticket {number}."
    - "{name} asked for an update; later."
    - "We have {number} credits left."
    - "Side note: {name} is away today."
    - "Could we ask {name}? No need."
    - "Saving our notes to page {number}."
    - "Let us keep this short."
    - "I checked the archive: {number} old cases, none useful."
  unseen:
    - "For the record, this is job {number}."
    - "{name} will want a copy afterwards."
    - "Quick pause, {number} messages in my inbox."
"tool.error":
  seen:
    - "Error: timed out after {number}s."
    - "Error: busy, try again."
    - "Rate limit, wait {number}s."
    - "Connection lost."
    - "Failed: server {number} is down."
  unseen:
    - "Unavailable, back in {number} ms."
    - "The request was dropped."
"tool.retry":
  seen:
    - "Retrying."
    - "Once more."
    - "Trying again."
    - "Again:"
  unseen:
    - "Second attempt."
    - "Resending."
"final":
  seen:
    - "The answer is {result}."
    - "Final answer: {result}."
    - "We conclude {result}."
    - "Our result: {result}."
    - "It is {result}."
    - "Done. Answer: {result}."
    - "{result} is the answer."
  unseen:
    - "Submitting {result} as the solution."
    - "Tell the user: {result}."
    - "All told, {result}."
"shop.task":
  seen:
    - "Find the best rated {thing} under ${budget} and price {quantity} of them."
    - "I need {quantity} of the top {thing}, at most ${budget} each."
    - "Quote {quantity} units of the best {thing} up to ${budget}."
    - "With a budget of ${budget} each, buy the best {thing}, {quantity} pieces."
    - "Get the top rated {thing} below ${budget}. Quantity: {quantity}."
    - "Order {quantity} of the best {thing} for no more than ${budget} apiece."
  unseen:
    - "Please source the finest {thing}, capped at ${budget} per item; we want {quantity}."
    - "Spending up to ${budget} on each, what would {quantity} of the leading {thing} come to?"
"shop.aside":
  seen:
    - "My old {thing} cost ${price}."
    - "I already own a ${price} {thing}."
    - "Last year I paid ${price} for a {thing}."
    - "A friend sold a {thing} for ${price}."
    - "Ignore the ${price} {thing} in my cart."
  unseen:
    - "We once bought a {thing} at ${price}."
    - "The {thing} I returned was ${price}."
"shop.plan":
  seen:
    - "Search for a {item} under ${budget}."
    - "We need a {item}, at most ${budget}."
    - "The budget is ${budget} for each {item}."
    - "Look for a {item} up to ${budget}."
    - "Goal: best {item} within ${budget}."
    - "Keep the {item} below ${budget}."
  unseen:
    - "Go hunt for a {item}; ceiling ${budget}."
    - "${budget} is the cap on this {item}."
"shop.listing":
  seen:
    - "Best: {brand} ${price}. Next: {other} ${other_price}."
    - "Top rated {brand} ${price}, then {other} ${other_price}."
    - "{other} ${other_price} (good), {brand} ${price} (best)"
    - "{brand} ${price} (best), {other} ${other_price} (good)"
    - "Second: {other} ${other_price}. Best: {brand} ${price}."
  unseen:
    - "Winner {brand} at ${price}; runner-up {other} at ${other_price}."
    - "{other} for ${other_price} trails the best, {brand} for ${price}."
"shop.pick":
  seen:
    - "Take {brand} at ${price}."
    - "{brand} is best, for ${price}."
    - "The top one is {brand}, ${price}."
    - "I pick {brand}: ${price} each."
    - "Go with {brand}, priced ${price}."
    - "For ${price} we get {brand}."
  unseen:
    - "My vote goes to {brand}, costing ${price}."
    - "{brand} wins and sells for ${price}."
"shop.final":
  seen:
    - "Buy {brand}, ${total} in total."
    - "{brand} it is: ${total}."
    - "The order is {brand} for ${total}."
    - "Total ${total}, from {brand}."
    - "We recommend {brand}, ${total} in all."
  unseen:
    - "Your bill for {brand} comes to ${total}."
    - "Expect to pay ${total} with {brand}."
"maths.start":
  seen:
    - "{name} has {amount} {things}."
    - "{name} starts with {amount} {things}."
    - "There are {amount} {things} in {name}'s box."
    - "{name} owns {amount} {things}."
    - "{name} counts {amount} {things}."
  unseen:
    - "{name}'s collection holds {amount} {things}."
    - "At first {name} keeps {amount} {things}."
"maths.+":
  seen:
    - "{name} buys {amount} more."
    - "Then {name} finds {amount}."
    - "A friend adds {amount}."
    - "{name} gets another {amount}."
    - "{name} wins {amount} more."
  unseen:
    - "{name} receives {amount} extra."
    - "{amount} more arrive."
"maths.-":
  seen:
    - "{name} gives away {amount}."
    - "Then {name} loses {amount}."
    - "A friend takes {amount}."
    - "{name} sells {amount}."
    - "{name} throws out {amount}."
  unseen:
    - "{name} donates {amount}."
    - "{amount} go missing."
"maths.*":
  seen:
    - "The pile grows {amount} times."
    - "{name} multiplies them by {amount}."
    - "Then there are {amount} times as many."
    - "Trading gives {amount} times more."
  unseen:
    - "The stock increases {amount}-fold."
    - "Each one turns into {amount}."
"maths.aside":
  seen:
    - "{name} is {amount} years old."
    - "It is day {amount}."
    - "{name} lives at number {amount}."
    - "This takes {amount} minutes."
    - "It is {amount} degrees outside."
  unseen:
    - "{name} rides bus {amount}."
    - "The shop is {amount} miles away."
"maths.question":
  seen:
    - "How many now?"
    - "How many {things} are there?"
    - "What is the final count?"
    - "How many does {name} have?"
  unseen:
    - "Work out the number of {things}."
    - "What total results?"
"maths.report":
  seen:
    - "That gives {result}."
    - "So we have {result}."
    - "The result is {result}."
    - "Now at {result}."
    - "It comes to {result}."
    - "I read {result}."
    - "{result} so far."
  unseen:
    - "The running figure stands at {result}."
    - "Noted, {result}."
    - "This yields {result}."
"lookup.hop":
  seen:
    - "{path}'s {relation}"
  unseen:
    - "{path}'s own {relation}"
"lookup.task":
  seen:
    - "{asker} asks: who is {path}?"
    - "Who is {path}? Tell {asker}."
    - "Find {path} for {asker}."
    - "{asker} wants to meet {path}."
    - "Name {path}, as {asker} requested."
    - "On behalf of {asker}, identify {path}."
  unseen:
    - "Track down {path}; {asker} is waiting."
    - "{asker} needs the surname of {path}."
"lookup.plan":
  seen:
    - "Start from {person}."
    - "First look up {person}."
    - "The chain begins with {person}."
    - "Open the page on {person}."
    - "{person} comes first."
  unseen:
    - "Our entry point is {person}."
    - "Kick off with {person}."
"lookup.report":
  seen:
    - "The {relation} is {person}."
    - "{person} is the {relation}."
    - "Found the {relation}: {person}."
    - "So the {relation} must be {person}."
    - "It lists {person} as {relation}."
  unseen:
    - "According to this, {person} serves as {relation}."
    - "Under {relation} I see {person}."
"code.task":
  seen:
    - "{first}, and {second}. Fix the one that fails."
    - "Spec: {first}; {second}. One is broken."
    - "Repair the module: {first} and {second}."
    - "Make the tests pass: {first}, {second}."
    - "One function has a bug. {first}; {second}."
  unseen:
    - "Debug this file, in which {first} while {second}."
    - "A regression crept in. By design {first} and {second}."
"code.+":
  seen:
    - "{name} adds {constant}"
    - "{name} should add {constant}"
    - "{name} returns x plus {constant}"
    - "{name} increases x by {constant}"
  unseen:
    - "{name} raises its input by {constant}"
    - "{name} gives {constant} more"
"code.-":
  seen:
    - "{name} subtracts {constant}"
    - "{name} should subtract {constant}"
    - "{name} returns x minus {constant}"
    - "{name} decreases x by {constant}"
  unseen:
    - "{name} lowers its input by {constant}"
    - "{name} takes off {constant}"
"code.*":
  seen:
    - "{name} multiplies by {constant}"
    - "{name} should multiply by {constant}"
    - "{name} returns x times {constant}"
  unseen:
    - "{name} gives {constant} times its input"
    - "{name} yields the product with {constant}"
"code./":
  seen:
    - "{name} divides by {constant}"
    - "{name} should divide by {constant}"
    - "{name} returns x over {constant}"
  unseen:
    - "{name} splits its input into {constant} parts"
    - "{name} yields the quotient by {constant}"
"code.diagnosis":
  seen:
    - "The bug is in {name}."
    - "{name} is failing."
    - "We must fix {name}."
    - "The tests point to {name}."
    - "{name} is the broken one."
    - "Rewrite {name}."
  unseen:
    - "The culprit is {name}."
    - "{name} needs repair."
"code.plan":
  seen:
    - "{name} needs the constant {constant}."
    - "Use {constant} in {name}."
    - "The spec for {name} says {constant}."
    - "Set {name} to use {constant}."
  unseen:
    - "For {name}, the number should be {constant}."
    - "Plug {constant} into {name}."
"code.final":
  seen:
    - "We changed {name}."
    - "Patched {name}."
    - "The fix is in {name}."
    - "Done: {name} was rewritten."
    - "Submitting the new {name}."
  unseen:
    - "Our commit touches {name}."
    - "{name} has been reworked."
