"""The views of Costs: text, data files, drawings and the HTML page. Each depends on nothing but the Costs."""
