"""The public names that are not at the top of the package, by the module that the reference shows them in."""

MODULES = {
    "curvature": ["directional_curvature"],
    "curvature_paths": ["curvature_paths", "curvature_sensitivity"],
    "distances": ["distance_tables"],
    "findings": ["Answer", "Findings"],
    "gratings": ["GratingTask", "grating"],
    "greedy": ["task_losses"],
    "order_matters": ["permutations", "triples"],
    "orders": ["stop_workers"],
    "paths": ["distance_graph", "path_length"],
    "plots": ["plot_accuracy", "plot_distances", "plot_graph", "plot_orders"],
    "rankings": ["Ranking"],
    "reproduction": ["Unfinished", "reproduce"],
    "stage": ["Stage"],
    "stats": ["Comparison", "compare", "required_runs"],
    "training": ["Joint"],
    "true_distance": ["true_distance"],
    "verdict": ["Verdict", "verdict"],
    "widgets": ["distance_explorer", "grating_explorer", "order_playground"],
}
