"""The dashboard, rendered on the server.

pages/ has the routes, views/ prepares what they show, templates/ has one template for each page
(their shared pieces are in templates/parts/), and static/ has the scripts and styles.
"""
