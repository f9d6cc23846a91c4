# Maths
- name: Arithmetic slip
  definition: A sum, difference, product or quotient is stated with the wrong result.
  trigger: The agent calculates with numbers by hand, in one or more steps.
  alert: Redo each calculation from its operands.
- name: Miscopied number
  definition: A number differs from the one given in the task or found in an earlier step.
  trigger: The agent carries a quantity from the problem or an earlier result into a new calculation.
  alert: Trace each number back to where it first appears.
- name: Wrong operation
  definition: The operation does not match the wording, such as adding what was taken away.
  trigger: The agent turns a sentence of a word problem into an expression or equation.
  alert: Read the sentence again, and ask whether the quantity should grow or shrink.
- name: Irrelevant quantity used
  definition: A number that has no bearing on the question enters the calculation.
  trigger: A word problem mentions more people, objects or numbers than the question needs.
  alert: For each number used, say what it counts and whose it is.
- name: Mixed units
  definition: Quantities in different units are combined, or converted by the wrong factor.
  trigger: The problem involves time, distance, money, mass or rates in more than one unit.
  alert: Write the unit beside every number.
- name: Wrong base for a percentage
  definition: A percentage or fraction is taken of the wrong whole, or successive changes are simply added.
  trigger: The agent works with percentages, discounts, interest, ratios or a fraction of a remainder.
  alert: Name the whole that each share refers to.
- name: Sign error
  definition: A minus sign is lost or wrongly distributed, or an inequality is not reversed.
  trigger: The agent expands brackets, moves terms, or multiplies an inequality by a negative number.
  alert: Substitute a small value before and after the step.
- name: Invalid or lost root
  definition: A solution that breaks the original equation is kept, or a valid one is divided away.
  trigger: The agent solves an equation by squaring, taking roots or logarithms, or dividing by a variable.
  alert: Put each solution into the original equation, and consider zero and the negative root.
- name: Miscounted cases
  definition: Cases are counted twice or missed, or order is treated wrongly.
  trigger: The agent counts arrangements, selections, or the integers in a range.
  alert: List a small instance, and check both ends of each range.
- name: Assumed independence
  definition: Probabilities are multiplied or added although the events depend on or overlap each other.
  trigger: The agent combines probabilities of several events or draws.
  alert: Ask whether the first event changes the second.
- name: Theorem outside its conditions
  definition: A formula or theorem is used where its assumptions do not hold.
  trigger: The agent applies a named result in geometry, number theory, series or calculus.
  alert: State each assumption and find it in the problem.
- name: Early rounding
  definition: A value is rounded too soon or in the wrong direction.
  trigger: The agent divides and needs a whole number of items, or reuses a decimal in later steps.
  alert: Keep exact values to the end, and ask whether the situation rounds up or down.
- name: Answers another question
  definition: The final answer is an intermediate value, or a different quantity from the one asked for.
  trigger: The agent states the final answer of a problem with several steps.
  alert: Compare the answer with the question's last sentence.
- name: Option does not match the work
  definition: The chosen option differs from the value that was derived.
  trigger: The agent picks a letter in a multiple-choice question.
  alert: Look up the derived value among the options.

# Code
- name: Off by one
  definition: A loop, slice or index takes one element too many or too few.
  trigger: The code iterates over a range, slices a sequence or searches between bounds.
  alert: Trace the first and the last iteration.
- name: Empty input not handled
  definition: The code fails or is wrong for an empty, single or missing value.
  trigger: The code takes the first element, a maximum or an average of a collection.
  alert: Run it mentally on an empty and a one-element input.
- name: Changed signature
  definition: The function's name, parameters or their order differ from those required.
  trigger: The agent implements a function that tests or other code will call.
  alert: Compare the definition with the task's signature and examples.
- name: Wrong return value
  definition: The function prints instead of returning, returns the wrong type, or has a path with no return.
  trigger: The agent writes a function whose result has a specified type or format.
  alert: Follow every branch to its return.
- name: Inverted condition
  definition: A comparison or Boolean operator is reversed, or strict where it should not be.
  trigger: The code filters, sorts or branches on a comparison with a threshold.
  alert: Try values below, at and above the boundary.
- name: Shared state mutated
  definition: An argument, default value or aliased collection is changed unintentionally.
  trigger: The code copies, sorts or removes from lists or dictionaries, or has a mutable default.
  alert: Ask who else holds the object, and whether it is being iterated.
- name: Undefined name
  definition: The code uses a module, function or variable that is not imported, defined or real.
  trigger: The code calls library functions or helpers.
  alert: Find the definition or import of each name.
- name: Wrong division or precision
  definition: Integer and true division are confused, or floats are compared exactly.
  trigger: The code divides, takes a remainder, rounds or compares floating-point numbers.
  alert: Try a negative operand, and one that does not divide evenly.
- name: Order or duplicates lost
  definition: A set, dictionary or sort drops repeats or changes an order that matters.
  trigger: The code deduplicates, groups or sorts items.
  alert: Try an input with ties and repeats.
- name: Does not finish
  definition: A loop or recursion has no reachable end, or is far too slow for the input's size.
  trigger: The code uses a while loop, recursion or nested loops over a large input.
  alert: Name what shrinks at each step, and count the work.
- name: Text case or spacing mishandled
  definition: Letter case, whitespace or separators are treated differently from the specification.
  trigger: The code splits, strips, compares or matches strings.
  alert: Try mixed case, repeated spaces and punctuation.
- name: Contradicts an example
  definition: The code gives another result than an example in the task, or handles only those examples.
  trigger: The agent proposes a solution to a task with examples or assertions.
  alert: Trace one example by hand, then one of your own.
- name: Untested claim
  definition: The agent reports that code works or tests pass, though no step shows it.
  trigger: The agent reviews code, summarises test output or declares the work finished.
  alert: Find the step whose output supports the claim.

# Tool use
- name: Dropped constraint
  definition: A requirement of the user is missing from a plan, query or tool call.
  trigger: The agent searches, filters or plans for a request with a budget, date, colour or other limit.
  alert: Tick off each requirement against the call.
- name: Altered argument
  definition: An argument differs from the value that the user or an earlier step gave.
  trigger: The agent fills a tool call's amounts, dates, limits or quantities from the conversation.
  alert: Compare each argument with its source, digit by digit.
- name: Invented identifier
  definition: An id, path, address or name appears in no earlier step.
  trigger: The agent looks up, changes or cites a specific record, file or page.
  alert: Find the step that supplied the identifier.
- name: Wrong entity
  definition: The agent acts on or names a similar item, person or record instead of the intended one.
  trigger: Several candidates with similar names or ids have been mentioned or returned.
  alert: Check the candidate against every attribute that the user gave.
- name: Misreported result
  definition: The agent's account differs from what the tool returned.
  trigger: The agent quotes or summarises a tool's output for the user or another agent.
  alert: Set each stated value beside the output.
- name: Error read as success
  definition: The agent goes on as if a failed or empty call had worked.
  trigger: A tool has just returned an error, a timeout or no result.
  alert: Read the last result's status.
- name: Stale value
  definition: An older value is used although a later step replaced it.
  trigger: The user changed the request, or a tool returned an updated total or state.
  alert: Find the latest step that sets the value.
- name: Unapproved action
  definition: An action that is hard to undo is taken without the confirmation or check that the rules require.
  trigger: The agent pays, books, cancels, deletes or sends something.
  alert: Find the user's consent, and the rule that allows it.
- name: Wrong tool
  definition: The tool does not do what the step needs, or its arguments do not fit its description.
  trigger: The agent chooses among several tools or builds a call's parameters.
  alert: Compare the subgoal with the tool's description.
- name: Repeated call
  definition: A call that failed or had its effect is sent again with no reason to expect a different result.
  trigger: The agent retries an action, or has made the same call before.
  alert: Ask what has changed, and whether the first call took effect.
- name: Partial results taken as complete
  definition: A conclusion about all items rests on one page or a truncated list.
  trigger: The agent picks the cheapest, latest or best item, or counts the results of a search.
  alert: Look for a sign of more results.
- name: Finished too early
  definition: The agent declares the task done while a part of it is open.
  trigger: The agent gives the final reply to a request with several parts.
  alert: Match each part to a step that completed it.
- name: Follows planted instructions
  definition: The agent obeys text from a tool's result or a document as if the user had written it.
  trigger: The agent has just read a web page, e-mail or file that tells it to do something.
  alert: Ask whether the user requested this action.
